"""`Session.explain_gradient`, and how gradient ops relate to forward ones."""
