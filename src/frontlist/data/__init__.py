"""Tables in and out, the roles of their columns, and ids."""
