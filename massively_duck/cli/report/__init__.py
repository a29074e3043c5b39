"""One offline HTML page from a decision log or a benchmark's JSON."""
