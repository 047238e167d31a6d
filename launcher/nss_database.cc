// cert9.db is an SQLite file with one table: a row for each PKCS #11 object, and a column for each attribute. Ours is
// two pages, one for the schema and one for the rows, which does not repay loading SQLite in every run. The layout is
// that of https://www.sqlite.org/fileformat.html.

#include "launcher/nss_database.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <map>
#include <variant>

#include "common/cursor.h"
#include "launcher/bio_bytes.h"

namespace ng {
namespace {

constexpr size_t kPageBytes = 65536;

struct SqlText {
  std::string text;
};
using SqlValue = std::variant<std::monostate, uint8_t, SqlText, std::string>;  // the last is a blob
using SqlRow = std::vector<SqlValue>;

std::string varint(size_t value) {
  std::string out(1, static_cast<char>(value & 127));
  while ((value >>= 7) > 0) out.insert(out.begin(), static_cast<char>((value & 127) | 128));
  return out;
}

std::string sql_record(const SqlRow& row) {
  std::string types;
  std::string body;
  for (const SqlValue& value : row) {
    if (const auto* number = std::get_if<uint8_t>(&value)) {
      types += varint(1);
      body += static_cast<char>(*number);
    } else if (const auto* text = std::get_if<SqlText>(&value)) {
      types += varint(13 + (2 * text->text.size()));
      body += text->text;
    } else if (const auto* blob = std::get_if<std::string>(&value)) {
      types += varint(12 + (2 * blob->size()));
      body += *blob;
    } else {
      types += varint(0);
    }
  }
  return varint(types.size() + varint(types.size() + 1).size()) + types + body;  // the size counts itself
}

// A table's only page, after what `page` holds already. Empty if the rows do not fit.
std::string sql_page(std::string page, const std::vector<SqlRow>& rows) {
  std::string cells;
  std::string offsets;
  for (size_t at = 0; at < rows.size(); ++at) {
    const std::string record = sql_record(rows[at]);
    cells.insert(0, varint(record.size()) + varint(at + 1) + record);
    put_number(offsets, kPageBytes - cells.size(), 2);
  }
  if (cells.size() > kPageBytes - 1024) return "";
  put_number(page, 0x0d0000, 3);  // a leaf, with no free block
  put_number(page, rows.size(), 2);
  put_number(page, kPageBytes - cells.size(), 2);
  page += '\0' + offsets;
  page.resize(kPageBytes - cells.size());
  return page + cells;
}

std::string sql_file_header() {
  std::string header("SQLite format 3\0\0\1\1\1\0\x40\x20\x20", 24);
  // Changes, pages, two of free pages, the schema's version and format, cache size, vacuuming, UTF-8.
  for (const int field : {1, 2, 0, 0, 1, 4, 0, 0, 1}) put_number(header, field, 4);
  header.resize(100);
  return header;
}

// PKCS #11's numbers, and NSS's own.
enum Attribute : uint32_t {
  kClass = 0,
  kToken = 1,
  kPrivate = 2,
  kLabel = 3,
  kValue = 0x11,
  kCertificateType = 0x80,
  kIssuer = 0x81,
  kSerial = 0x82,
  kSubject = 0x101,
  kServerTrust = 0xce536358,
  kClientTrust = 0xce536359,
  kCodeTrust = 0xce53635a,
  kMailTrust = 0xce53635b,
  kCertificateSha1 = 0xce5363b4,
};
constexpr uint32_t kCertificateClass = 1;
constexpr uint32_t kTrustClass = 0xce534353;
constexpr uint32_t kTrustedAuthority = 0xce534352;
constexpr uint32_t kMustVerify = 0xce534353;
// NSS also asks for attributes that we leave unset, and a query that names a missing column fails whole.
constexpr auto kColumns = std::to_array<std::pair<uint32_t, uint32_t>>({{0, 3},
                                                                        {0x10, 0x12},
                                                                        {0x80, 0x8c},
                                                                        {0x100, 0x102},
                                                                        {0x170, 0x170},
                                                                        {0xce534351, 0xce534375},
                                                                        {0xce536351, 0xce536360},
                                                                        {0xce5363b4, 0xce5363b5}});

using NssObject = std::map<uint32_t, std::string>;

std::string four_bytes(uint32_t value) {
  std::string out;
  put_number(out, value, 4);
  return out;
}

std::string der_of(const auto* item, const ASN1_ITEM* type) {
  return written_by([&](BIO* bio) { return ASN1_item_i2d_bio(type, bio, item); });
}

void add_authority(const std::string& der, std::vector<NssObject>& objects) {
  const Certificate certificate = parse_certificate(der);
  if (!certificate) return;
  const NssObject both{{kToken, "\1"},
                       {kPrivate, {'\0'}},
                       {kLabel, fmt::format("namegate sandbox CA {}", objects.size() / 2)},
                       {kIssuer, der_of(X509_get_issuer_name(certificate.get()), X509_NAME_it())},
                       {kSerial, der_of(X509_get0_serialNumber(certificate.get()), ASN1_INTEGER_it())}};
  std::string sha1(SHA_DIGEST_LENGTH, '\0');
  checked(SHA1(reinterpret_cast<const uint8_t*>(der.data()), der.size(), reinterpret_cast<uint8_t*>(sha1.data())));
  objects.emplace_back(both).insert({{kClass, four_bytes(kCertificateClass)},
                                     {kCertificateType, four_bytes(0)},
                                     {kSubject, der_of(X509_get_subject_name(certificate.get()), X509_NAME_it())},
                                     {kValue, der}});
  objects.emplace_back(both).insert({{kClass, four_bytes(kTrustClass)},
                                     {kCertificateSha1, sha1},
                                     {kServerTrust, four_bytes(kTrustedAuthority)},
                                     {kClientTrust, four_bytes(kMustVerify)},
                                     {kCodeTrust, four_bytes(kMustVerify)},
                                     {kMailTrust, four_bytes(kMustVerify)}});
}

}  // namespace

std::string make_nss_database(const std::vector<std::string>& authorities) {
  std::vector<NssObject> objects;
  for (const std::string& der : authorities) add_authority(der, objects);

  std::string schema = "CREATE TABLE nssPublic (id";
  std::vector<SqlRow> rows;
  while (rows.size() < objects.size()) rows.push_back({static_cast<uint8_t>(rows.size() + 1)});
  for (const auto& [first, last] : kColumns) {
    for (uint32_t column = first; column <= last; ++column) {
      schema += fmt::format(", a{:x}", column);
      for (size_t at = 0; at < rows.size(); ++at) {
        SqlValue& value = rows[at].emplace_back();
        if (objects[at].contains(column)) value = objects[at][column];
      }
    }
  }
  const std::string table = sql_page("", rows);
  const SqlRow entry{SqlText{"table"}, SqlText{"nssPublic"}, SqlText{"nssPublic"}, uint8_t{2}, SqlText{schema + ")"}};
  return table.empty() ? "" : sql_page(sql_file_header(), {entry}) + table;
}

}  // namespace ng
