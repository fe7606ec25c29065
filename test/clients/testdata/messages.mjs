import Anthropic from "@anthropic-ai/sdk";
import { writeFileSync } from "node:fs";

// The key comes from the environment, as usual.
const client = new Anthropic({ baseURL: process.argv[2] });
const stream = client.messages.stream({
  model: "test-model",
  max_tokens: 100,
  messages: [{ role: "user", content: "Count." }],
});
stream.once("text", () => writeFileSync("first-text", ""));
const message = await stream.finalMessage();
console.log(message.content[0].text + message.stop_reason);
