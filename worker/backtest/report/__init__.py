"""report.html, and the wording that it shares with the terminal."""
