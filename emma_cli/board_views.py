from emma_cli.commands.results import board_text as board_text
