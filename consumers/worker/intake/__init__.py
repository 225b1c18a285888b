"""What lies between a poll and the pipeline: the rules that hold input back.

A new rule is a subclass of `Rule` in a file of its own here, and one line in `Session._rules`.
"""
