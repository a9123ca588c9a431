from emma_cli.commands.results import leaderboard as leaderboard
