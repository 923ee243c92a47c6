# @package _global_
# BatchNorm with PowerNorm's layer scale: the control that differs from pn_v in centring alone.
model:
  norm: bn
  norm_groups: -1 # one for each attention head
