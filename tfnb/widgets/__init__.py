"""The explorer. Python decides what each panel shows; the modules in ``static`` only draw it."""
