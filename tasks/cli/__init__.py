"""The command line: arguments and printing, one file per command."""
