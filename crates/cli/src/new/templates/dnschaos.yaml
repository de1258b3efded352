# Or random, which answers with an address that leads nowhere, or delay, with a field of that name.
action: error
# The names to hit. Without patterns, every name is hit.
patterns: ["*.example.com"]
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
