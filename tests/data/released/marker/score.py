from words import WORDS


def shows(question, answer):
    return any(word in answer for word in WORDS)
