"""Reading data files into tables of typed columns."""
