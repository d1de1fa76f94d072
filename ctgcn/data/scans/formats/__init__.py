"""One reader for each family of scan files. Each gives a `Scan` in the file's own axis order."""
