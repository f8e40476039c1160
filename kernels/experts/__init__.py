"""A mixture of experts: routing, two grouped matmuls, and the sum of each row's experts.

A *pair* is a row with one of its experts, numbered row * chosen + the expert's rank in that row.
Each expert has a list of its pairs, in any order, and nothing is ever sorted or copied into groups.
"""
