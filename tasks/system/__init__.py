"""What every package may use: errors, settings, files, locks, jobs and migrations."""
