"""Write scores, alerts and the journal while the replay runs, and deliver the output folder."""
