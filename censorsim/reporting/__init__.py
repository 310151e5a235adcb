"""Tables, figures, notes, the methods paragraph and the export of a study's fits."""
