"""Planning once for a class of sizes: a record of the planners' arithmetic, and its replay at other sizes."""
