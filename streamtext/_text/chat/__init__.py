"""From a row to a chat's ids, in this order.

`forms` finds its messages, `template` writes them out, `turns` finds the answers in that text, and
`ids` tokenizes it. `tokenizer` holds those together.
"""
