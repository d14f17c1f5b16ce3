WORDS = ["sea", "k"]
