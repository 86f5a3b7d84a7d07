"""A tiny model of any transformers family, and whether a packed pipe suits it."""

import torch

import streamtext as st

VOCAB = 128
SIZES = {
    VOCAB: "vocab_size vocab_size_per_layer_input",
    32: "hidden_size d_model n_embd embedding_size emb_dim dim embed_dim word_embed_proj_dim"
    " intermediate_size ffn_dim d_ff n_inner hidden_dim moe_intermediate_size dff d_inner"
    " decoder_ffn_dim encoder_ffn_dim ffn_hidden_size shared_expert_intermediate_size lru_width"
    " shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size attention_hidden_size"
    " input_embedding_size output_embedding_size pooler_hidden_size",
    16: "head_dim d_head kv_lora_rank q_lora_rank v_head_dim mamba_d_state mamba_d_head"
    " mamba_head_dim ssm_state_size mamba_chunk_size chunk_size hidden_size_per_layer_input",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim linear_key_head_dim linear_value_head_dim",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads"
    " mamba_num_heads num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads"
    " decoder_attention_heads encoder_attention_heads num_experts_per_tok moe_topk moe_k"
    " linear_num_key_heads linear_num_value_heads",
    1: "n_group topk_group n_groups mamba_n_groups",
    64: "mamba_d_ssm",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
MOST_PARAMETERS = 30_000_000


def _shrunk(config, keep=()):
    """The options that make a configuration of its kind small."""
    options = {}
    for name, value in vars(config).items():
        if name in keep:
            continue
        if hasattr(value, "to_dict") and hasattr(value, "model_type"):
            options[name] = type(value)(**_shrunk(value, keep))
        elif name in SMALL and type(value) is int:
            options[name] = SMALL[name]
        elif name.endswith("token_id") and type(value) is int and value >= VOCAB:
            options[name] = 1
        elif name in ("sliding_window", "local_attention") and type(value) is int:
            options[name] = 6
    return options


def tiny(kind, masked=False, keep=(), **options):
    import transformers

    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    usual = transformers.AutoConfig.for_model(kind)
    if hasattr(usual, "is_decoder") and not usual.is_encoder_decoder:
        options["is_decoder"] = not masked
    config = type(usual)(**_shrunk(usual, keep) | options)
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise MemoryError("it is not tiny")
    torch.manual_seed(0)
    model = auto.from_config(config).float().eval()
    with torch.no_grad():  # so that another document's tokens would show in the logits
        for each in model.parameters():
            if each.ndim > 1:
                each.add_(torch.randn_like(each), alpha=0.1)
    return model


DOCUMENTS = [
    list(range(start, start + size)) for start, size in [(9, 3), (20, 14), (40, 9), (60, 7)]
]


def packed(**options):
    """Two rows of two documents, with padding."""
    rows = st.from_iterable([{"x": each} for each in DOCUMENTS])
    return rows.pack("x", 20, mode="next_fit", value=5).batch(2).model_inputs("x", **options)


@torch.no_grad()
def logits_alone(model):
    return [model(input_ids=torch.tensor([each])).logits[0] for each in DOCUMENTS]


@torch.no_grad()
def gives_each_its_own(model, batch):
    logits = model(**{name: batch[name] for name in batch if name != "labels"}).logits
    found = [logits[0, :3], logits[0, 3:17], logits[1, :9], logits[1, 9:16]]
    pairs = zip(found, logits_alone(model), strict=True)
    return all((one - alone).abs().max() <= 1e-3 * alone.abs().max() for one, alone in pairs)
