"""The inside of a session, and the verbs by which features use it."""
