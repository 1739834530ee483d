// An agent loop: `node agent.mjs MODEL`. A line typed while it works starts its turn again.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import { Runtime } from "toolcell";

const stock = {
  name: "stock",
  description: "How many of an article, from 1 to 499, are in stock.",
  schema: { properties: { article: { type: "integer" } }, required: ["article"] },
  readOnly: true,
  handler: ({ article }) => String((article * 37) % 101),
};

const client = new Anthropic();
const runtime = new Runtime();
const tool = runtime.codeExecution({
  tools: [stock],
  onEvent: ({ kind, id, scriptId }) => id === `${scriptId}.1` && console.log(kind, id),
});
const messages = [{ role: "user", content: "Which articles are sold out?" }];
const turn = tool.turn();

const typed = [];
const input = createInterface({ input: process.stdin }).on("line", (text) => {
  typed.push({ type: "text", text });
  turn.reset(); // The script stops at once, and its reply says what it had done.
});

async function answer({ id, input }) {
  const reply = await turn.call(input);
  const images = reply.images.map(({ mimeType, data }) => ({
    type: "image",
    source: { type: "base64", media_type: mimeType, data: data.toString("base64") },
  }));
  const content = [{ type: "text", text: reply.text }, ...images];
  // The API refuses an error result with an image. The text still tells of the error.
  const is_error = reply.isError && images.length === 0;
  return { type: "tool_result", tool_use_id: id, content, is_error };
}

for (;;) {
  const request = { model: process.argv[2], max_tokens: 4096, tools: [tool.definition], messages };
  const { content } = await client.messages.create(request);
  for (const block of content) if (block.type === "text") console.log(block.text);
  const results = await Promise.all(
    content.filter((block) => block.type === "tool_use").map(answer),
  );
  if (results.length + typed.length === 0) break;
  messages.push(
    { role: "assistant", content },
    { role: "user", content: [...results, ...typed.splice(0)] },
  );
}
input.close();
await runtime.close();
