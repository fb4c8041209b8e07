"""The bits of a kernel's status."""

#: The checked input holds a value that the operator refuses.
INVALID = 1
#: The input is valid but breaks this plan's assumptions, so the next plan must redo the work.
IRREGULAR = 2
