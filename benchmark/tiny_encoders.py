"""Untrained encoders that need no download, for tests and quick runs."""

import string
from pathlib import Path

import torch
import transformers

SIZES = {
    'hidden_size': 32,
    'num_hidden_layers': 1,
    'num_attention_heads': 2,
    'intermediate_size': 32,
    'initializer_range': 0.2,
}


def tiny_encoder(folder: Path, medium: str, seed: int = 0) -> str:
    """Saves a BERT on letters for 'text', or a ViT for 'image'."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if medium == 'text':
            letters = [*string.ascii_lowercase, *string.digits]
            tokens = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', *letters]
            tokens += [f'##{letter}' for letter in letters]
            vocab = {token: i for i, token in enumerate(tokens)}
            processor = transformers.BertTokenizer(vocab)
            config = transformers.BertConfig(vocab_size=len(vocab), **SIZES)
            model = transformers.BertModel(config)
        else:
            size = {'height': 16, 'width': 16}
            processor = transformers.ViTImageProcessor(size=size)
            config = transformers.ViTConfig(
                image_size=16, patch_size=8, **SIZES
            )
            model = transformers.ViTModel(config, add_pooling_layer=False)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
