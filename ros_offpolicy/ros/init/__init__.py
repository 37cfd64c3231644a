"""`init`: `survey` reads a running robot, `choices` picks among its parts, and `writing` makes the file."""
