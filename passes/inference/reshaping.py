def learn(op):
    return ()
