"""A study's report, one module for each section."""
