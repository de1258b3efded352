# How many of the matching pods: one, all, or with a value fixed, fixed-percent or random-max-percent.
mode: one
# A pod must match every field. Without namespaces, only the experiment's own is searched.
selector:
  $SELECTOR
