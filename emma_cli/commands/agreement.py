from emma_cli.commands.results import agreement as agreement
