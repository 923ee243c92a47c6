class UserError(Exception):
    """Bad input. The `powernorm` command shows the message alone, without a traceback."""
