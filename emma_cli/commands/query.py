from emma_cli.commands.results import query as query
