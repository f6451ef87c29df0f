"""Python state under a trace. A replay must give what running the code again would give.

    def forward(self, x):
        y = x * self.gain + self.past
        self.past = y
        return y

While this is traced, an `Observer` notes each place that it reads or writes. Afterwards the writes
are undone, since they hold symbols, and two things are left:

    guards:  self.gain is 2.0; self.past is a float32[3], which is an input of the program
    writes:  self.past = result 0

Each call checks the guards, runs the program, and then makes the writes. If a guard fails, the code
is traced again. If the code did something that no replay can, such as drawing from Python's
generator, it runs imperatively for as long as the guards hold.

| Module | Its job |
| --- | --- |
| `kinds` | What sort of thing a Python value is, and whose code a function is |
| `places` | Getting and setting an attribute, a variable, or the contents of a container |
| `observer`, `ledger` | Watching one trace, and keeping its reads and writes |
| `spying` | Learning which attributes the code uses |
| `following`, `bytecode` | Learning which globals and closures it uses |
| `generators` | Noticing draws from Python's and NumPy's generators |
| `guards` | Checking the reads in each call |
| `outcome`, `rebuilding` | Making the results and the writes anew, around each call's arrays |
"""
