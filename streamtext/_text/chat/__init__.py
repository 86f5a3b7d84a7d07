"""From a row to a chat's ids, in this order.

`forms` finds its messages, and `messages` gives them one form. `shapes` fits that to the template,
`template` writes it out, `turns` finds the answers in that text, `losses` checks that nothing is
missing from it, and `ids` tokenizes it. `tokenizer` holds those together.
"""
