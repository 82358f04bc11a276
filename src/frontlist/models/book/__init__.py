"""The book's other ways to fit RLFM, apart from the default path."""
