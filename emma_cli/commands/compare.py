from emma_cli.commands.results import compare as compare
