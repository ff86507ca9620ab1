"""Measure cell and tissue health in microscope images.

`cytojax.ops` holds the array operators, `cytojax.assays` the analyses on arrays,
and `cytojax.workflows` the same analyses from files to files.
"""
