"""What each command does, a module for each. `cli/app.py` imports one only when it is run."""
