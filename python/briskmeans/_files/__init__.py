"""`scan`, and all that reads its files. docs/tasks/files.md says what users can expect.

`listing` finds the files, and each becomes a source (`sources`, `arrow`, `ipc`). `rows` joins the sources,
and `scan` is their public face. A call on a scan happens within a `Reading` (`reading`), which decodes the
sources in batches. A query is answered batch by batch. A fit needs its rows many times, so `staging` maps
`.npy` files in place and copies the others to a scratch file, and an ordinary fit follows. `budget` divides
`max_memory`, and `writing` is `Scan.write`.

pyarrow is optional, so `arrow`, `ipc`, `datasets` and `writing` are imported only when they are needed.
"""
