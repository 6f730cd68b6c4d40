"""The harness behind `python -m gemmlet`, `python -m gemmlet bench` and benchmarks/.

A `Row` (workloads) builds its operands in an `Arena`. The runner checks each contender's result
(checks), times them all (clocks), and collects plain records that `tables` and `chart` present.
"""
