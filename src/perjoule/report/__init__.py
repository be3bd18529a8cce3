"""What perjoule tells people: sections of findings, tables and charts (`document`), and their renderers (`render`)."""
