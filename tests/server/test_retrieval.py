"""Embeddings and reranking with published models, which the server downloads, through the real clients."""

from collections.abc import Iterator

import numpy as np
import openai
import pytest
import tiktoken
from conftest import KEY, serving
from langchain_openai import OpenAIEmbeddings
from playwright.sync_api import Browser, expect

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["It is raining in the hills.", "The cat sleeps on the sofa, where the sun is warm.", "Tea"]
QUERY = "Where does the cat sleep?"


@pytest.fixture(scope="module")
def address() -> Iterator[str]:
    with serving("--embed", EMBEDDER, "--rerank", RERANKER) as own:
        yield own


@pytest.fixture(scope="module")
def client(address: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def reference() -> tuple[list[list[int]], np.ndarray]:
    """The ids and the vectors of TEXTS, from the model's ONNX export."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    tokenizer.no_padding()
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids, vectors = [tokenizer.encode(text).ids for text in TEXTS], []
    for own in (np.array([own]) for own in ids):
        inputs = {"input_ids": own, "attention_mask": np.ones_like(own), "token_type_ids": np.zeros_like(own)}
        vectors.append(session.run(None, inputs)[0][0].mean(0))
    return ids, np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_openai_s_client_gets_the_model_s_vectors(client, reference):
    ids, vectors = reference
    # The client asks for base64 unless it is told otherwise.
    for arguments in ({"input": TEXTS}, {"input": TEXTS, "encoding_format": "float"}, {"input": ids}):
        answer = client.embeddings.create(model=EMBEDDER, **arguments)
        openai.types.CreateEmbeddingResponse.model_validate(answer.model_dump())
        np.testing.assert_allclose([item.embedding for item in answer.data], vectors, atol=1e-4, rtol=0)
        assert answer.usage.prompt_tokens == sum(map(len, ids))
    short = client.embeddings.create(model=EMBEDDER, input=TEXTS[0], dimensions=64).data[0].embedding
    np.testing.assert_allclose(short, vectors[0, :64] / np.linalg.norm(vectors[0, :64]), atol=1e-4, rtol=0)
    assert [(model.id, model.task) for model in client.models.list()] == [(EMBEDDER, "embed"), (RERANKER, "rerank")]


def test_a_text_past_the_model_s_own_length_is_an_error(client):
    assert client.embeddings.create(model=EMBEDDER, input="cat " * 254).usage.total_tokens == 256
    with pytest.raises(openai.BadRequestError, match="257 tokens") as caught:
        client.embeddings.create(model=EMBEDDER, input="cat " * 255)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "input")


def test_langchain_is_told_to_send_text_and_then_gets_the_same_vectors(address, reference, monkeypatch):
    # tiktoken would download its vocabulary. This one's ids are all among the model's too, as most real ones are.
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda _: encoding)
    settings = {"model": EMBEDDER, "base_url": f"{address}/v1", "api_key": KEY}
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**settings).embed_documents(TEXTS)
    vectors = OpenAIEmbeddings(**settings, check_embedding_ctx_length=False).embed_documents(TEXTS)
    np.testing.assert_allclose(vectors, reference[1], atol=1e-4, rtol=0)


def test_a_request_as_open_webui_sends_it_finds_the_answer(client):
    body = {"model": RERANKER, "query": QUERY, "documents": TEXTS, "top_n": len(TEXTS)}
    best, *others = client.post("/rerank", body=body, cast_to=object)["results"]
    assert best["index"] == 1 and best["relevance_score"] > 0
    assert len(others) == 2 and all(other["relevance_score"] < -5 for other in others)


def test_the_page_says_that_these_models_have_no_tab(browser: Browser, address):
    page = browser.new_page()
    page.goto(address)
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text(f"only through the API: {EMBEDDER}, {RERANKER}")
    page.close()
