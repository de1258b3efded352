# Or loss, duplicate, corrupt or bandwidth, each with a block of that name. partition needs none.
action: delay
delay:
  latency: 100ms
# to is what the chosen pods send, from is what they receive, and both is both.
direction: to
# The fault covers all their traffic, unless you name the other end.
# externalTargets: [db.example.com]
# target:
#   mode: all
#   selector:
#     labelSelectors: {app: db}
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
