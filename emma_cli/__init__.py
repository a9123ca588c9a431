"""The `emma` command. To keep start-up quick, commands load the library only when they run."""
