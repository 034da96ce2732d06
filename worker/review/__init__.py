"""The review page: it copies the topics into a database, and sends analysts' verdicts back."""
