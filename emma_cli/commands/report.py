from emma_cli.commands.results import report as report
