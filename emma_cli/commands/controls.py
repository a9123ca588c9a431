from emma_cli.commands.inspecting import controls as controls
