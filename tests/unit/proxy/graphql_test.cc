#include <gmock/gmock.h>

#include "common/text.h"
#include "tests/unit/proxy/judged.h"

namespace ng {
namespace {

constexpr const char* kOneMutation = "graphql_mutations = ['good']";
constexpr const char* kQueryBody = R"({"query":"{a}"})";

Head graphql_head(std::string_view line = "POST /graphql", const char* type = "application/json") {
  return JudgedHost::head(line, {{"Content-Type", type}});
}

std::string outcome_of_document(const std::string& document) {
  return JudgedHost({kOneMutation}).outcome(graphql_head(), R"({"query":)" + json_string(document) + "}");
}

TEST(Graphql, QueriesAndListedMutationsPass) {
  for (const auto* document : {
           "{ bad }",
           "query mutation($mutation: [A!]! = [{b: -1.5e+3}] @c) @d(e: 1) { mutation { bad } }",
           "mutation { bad: good(a: {b: \"} bad {\\\"\"}) @skip(if: $x) { bad }, __typename }",
           "mutation { good(a: \"\"\" \" ) bad \\ # \n \"\"\") } # mutation { bad }\r\n",
           "mutation M { ...F } fragment F on Mutation { ...F good { ...G } } fragment G on T { bad }",
           "query { ...G } mutation { good(a: \"\", b: \"\xc3\xa9\") } fragment G on Query { bad }",
       }) {
    EXPECT_EQ(outcome_of_document(document), "allowed") << document;
  }
}

TEST(Graphql, AMutationIsFoundByItsRealNameWhereverItHides) {
  for (const auto* document : {
           "mutation { good: bad }",
           "mutation good { good { a } bad }",
           "query A { a } mutation B { good } mutation C { bad }",
           "mutation { ... { ... on Mutation @include(if: false) { bad } } good }",
           "fragment B on Mutation { ...A bad } mutation { ...A } fragment A on Mutation { ...B }",
           "mutation { good(a: \"\\\\\") bad(a: \"\") }",
           "mutation { good(a: \"\"\" \" \"\"\") bad(a: \"\"\" \" \"\"\") }",
           "mutation { good(a: \"#\") bad }",
           "# \"\n,mutation,{,bad,}",
       }) {
    EXPECT_EQ(outcome_of_document(document), "mutation_not_allowed bad") << document;
  }
}

TEST(Graphql, ADocumentThatServersCouldReadDifferentlyIsRefused) {
  for (const std::string& document :
       std::vector<std::string>{"",
                                "subscription { a }",
                                "Mutation { bad }",
                                "{ a } type T { a: Int }",
                                "{ a",
                                "{ a } }",
                                "{ a(b: [1) ] }",
                                "mutation { good #\r bad \n }",
                                "mutation { good #\xe2\x80\xa8 bad \n }",
                                "mutation { good(a: \"\n\") }",
                                R"(mutation { good(a: """ \\""" ) bad(a: """ """) })",
                                R"(mutation { good(a: """ """" ") })",
                                R"({ a(b: "\x") })",
                                R"({ a(b: """ ) })",
                                "mutation { good 'a' }",
                                "mutation { ...F }",
                                "mutation { ... on { bad } }",
                                "mutation { good: 1 }",
                                "mutation { ...F } fragment F on M { good } fragment F on M { good }",
                                std::string("{ a }\0mutation { bad }", 22),
                                "{ a" + std::string(200, '{') + std::string(201, '}')}) {
    EXPECT_EQ(outcome_of_document(document), "cannot_judge") << document;
  }
}

TEST(Graphql, ABodyMustBeOneStrictObjectWithNoOtherSourceOfAQuery) {
  const JudgedHost host({kOneMutation});
  EXPECT_EQ(
      host.outcome(graphql_head(), R"( {"operationName":null,"query":"{a}","variables":{"query":"mutation{bad}"}} )"),
      "allowed");
  EXPECT_EQ(host.outcome(graphql_head(), R"({"qu\u0065ry":"\u006dutation{b\u0061d}"})"), "mutation_not_allowed bad");
  for (const std::string& body : std::vector<std::string>{
           "", "{}", R"([{"query":"{a}"}])", R"({"query":"{a}","query":"mutation{bad}"})",
           R"({"query":"{a}","Query":"mutation{bad}"})", R"({"query":["{a}"]})",
           R"({"query":"{a}"}{"query":"mutation{bad}"})", R"({"query":"{a}","variables":1 "query":"mutation{bad}"})",
           R"({"query":"{a}","extensions":{"persistedQuery":{}}})", R"({"query":"{a}","documentId":"1"})",
           kQueryBody + std::string(bound::kJudgedBodyBytes, ' ')}) {
    EXPECT_EQ(host.outcome(graphql_head(), body), "cannot_judge") << body.substr(0, 100);
  }
  EXPECT_GT(host.judge(graphql_head(), kQueryBody, false).wanted, bound::kJudgedBodyBytes);
  const JudgedHost with_secret({kOneMutation}, "[secret.TOKEN]\nhosts = ['a.test']\njson_fields = ['token']");
  EXPECT_EQ(with_secret.outcome(graphql_head(), R"({"query":"{a}","token":"placeholder"})"), "allowed");
}

TEST(Graphql, OnlyAPlainPostPassesWhateverRequestsAllow) {
  const JudgedHost host({kOneMutation, "requests = ['* /**']"});
  for (const auto* line : {"POST /graphql", "POST /api/graphql", "POST /a/b/graphql"}) {
    EXPECT_EQ(host.outcome(graphql_head(line), R"({"query":"mutation{bad}"})"), "mutation_not_allowed bad") << line;
  }
  for (const auto* line : {"GET /graphql", "GET /a/graphql?query=x", "GET /a/graphql?ref=a&query=x", "PUT /graphql",
                           "POST /graphql?query=x", "POST /graphql?", "POST /graphql/", "POST //graphql",
                           "POST /GraphQL", "POST /%67raphql", "POST /graphql.json", "POST /graphql;x",
                           "POST /graphql/x", "POST /api/v3/graphql/x", "POST /api%2fgraphql", "POST /a/graphql%20"}) {
    EXPECT_EQ(host.outcome(graphql_head(line), kQueryBody), "cannot_judge") << line;
  }
  for (const auto* line : {"GET /repos/graphql/graphql", "POST /repos/acme/graphql/pulls",
                           "GET /repos/a/b/contents/graphql.md?ref=main"}) {
    EXPECT_EQ(host.outcome(line), "allowed") << line;
  }
  for (const auto* type : {"text/plain", "application/graphql", "application/json; charset=utf-16"}) {
    EXPECT_EQ(host.outcome(graphql_head("POST /graphql", type), kQueryBody), "cannot_judge") << type;
  }
  for (const Field& field :
       Fields{{"Content-Encoding", "gzip"}, {"Content-Type", "application/x-www-form-urlencoded"}}) {
    Head request = graphql_head();
    request.fields.push_back(field);
    EXPECT_EQ(host.outcome(request, kQueryBody), "cannot_judge") << field.name;
  }
  Head upgrade = graphql_head();
  upgrade.websocket = true;
  EXPECT_EQ(host.outcome(upgrade, kQueryBody), "cannot_judge");
  EXPECT_EQ(host.outcome(JudgedHost::head("GET /ws", {{"Sec-WebSocket-Protocol", "graphql-ws"}})), "cannot_judge");
}

TEST(Graphql, TheKeyAloneOpensOneEndpointAndListsAddUp) {
  const JudgedHost host({"graphql_mutations = []", kOneMutation});
  EXPECT_EQ(host.outcome(graphql_head(), R"({"query":"mutation{good}"})"), "allowed");
  EXPECT_EQ(host.outcome(graphql_head("POST /api/graphql"), kQueryBody), "request_not_allowed");
  EXPECT_EQ(host.outcome("GET /user"), "request_not_allowed");
}

TEST(Graphql, AMutationGoesOnUnderANewPolicyOnlyIfThatStillListsIt) {
  const auto grounds = JudgedHost({kOneMutation}).judge(graphql_head(), R"({"query":"mutation{good}"})").grounds;
  EXPECT_TRUE(still_passes(graphql_head(), JudgedHost({"graphql_mutations = ['more', 'good']"}).verdict, grounds));
  EXPECT_FALSE(still_passes(graphql_head(), JudgedHost({"graphql_mutations = []"}).verdict, grounds));
}

}  // namespace
}  // namespace ng
