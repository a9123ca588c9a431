from emma_cli.commands.inspecting import inspect as inspect
