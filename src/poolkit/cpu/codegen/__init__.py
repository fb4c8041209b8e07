"""Writing LLVM IR from typed vectors. Nothing here knows an operator."""
