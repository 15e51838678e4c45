"""Runs one piece of Jinja: compiling, the sandbox and its limits, filters, nulls and labels."""
