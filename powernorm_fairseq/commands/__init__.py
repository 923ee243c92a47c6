"""The subcommands of `powernorm`. All printing for the user happens here."""
