"""The subcommands, as functions for Typer.
Each imports what it needs itself, so that --help answers at once."""
