"""Events and labels from files and topics, in the order of the replay."""
